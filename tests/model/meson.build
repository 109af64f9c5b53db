# spin builds a verifier of its own, so a build with sanitizers would only repeat this test.
if get_option('b_sanitize') == 'none'
  foreach name : ['ring', 'named_sleep']
    test('model' / name, find_program('check.sh'), args: files(name + '.pml'), suite: 'unit',
      protocol: 'tap', timeout: 120)
  endforeach
endif
