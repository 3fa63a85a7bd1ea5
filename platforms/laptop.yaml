description: This computer's processor, measured in a subprocess
runner: local
