"""The plots of a report. They import matplotlib, so import them only when drawing."""
