"""This computer and Linux devices, all reached through the agent."""
