description: Any Linux host over SSH, shown as the hardware that it is; needs `host:`
runner: ssh
