subdir('sockets')
subdir('unit')
