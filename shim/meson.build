shim_sources = []
