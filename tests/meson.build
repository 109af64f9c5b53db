subdir('bench')
subdir('sockets')
subdir('unit')
subdir('fuzz')
