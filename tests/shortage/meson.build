shared_module('tcp-memory', 'tcp_memory.c', name_prefix: '')
