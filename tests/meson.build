subdir('sockets')
subdir('unit')
subdir('fuzz')
