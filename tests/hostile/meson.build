executable('hostile', files('hostile.c', '../../common/base/message.c', '../../common/base/system.c'),
  include_directories: root)
executable('pool', files('pool.c', '../../common/base/message.c', '../../common/base/system.c'),
  include_directories: root)
