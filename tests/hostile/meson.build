executable('hostile', files('hostile.c', '../../common/message.c', '../../common/system.c'),
  include_directories: root)
executable('pool', files('pool.c', '../../common/message.c', '../../common/system.c'),
  include_directories: root)
