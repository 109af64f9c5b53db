tune_sources = files('advice.c', 'survey.c', 'tasks.c', 'text.c', 'tune.c',
  'names.c') + log_sources
report_sources = files('ask.c', 'command.c', 'connections.c', 'listing.c',
  'metrics.c', 'programs.c', 'stat_list.c', 'table.c', 'top.c')
accelctl_sources = tune_sources + report_sources + files(
  'binary.c',
  'capture.c',
  'doctor/doctor.c',
  'doctor/host.c',
  'doctor/properties.c',
  'doctor/sandbox.c',
  'doctor/unit.c',
  'drain.c',
  'main.c',
  'recover.c',
  'run.c',
  'shim_path.c',
  'stats.c',
  'status.c',
  'tune_command.c',
)

# Where accelctl looks for the other parts of an installation.
layout_args = []
foreach name, folder : {'BINDIR': get_option('bindir'), 'LIBDIR': get_option('libdir'),
    'DATADIR': get_option('datadir') / 'accel'}
  layout_args += '-DACCEL_@0@="@1@"'.format(name, get_option('prefix') / folder)
endforeach
