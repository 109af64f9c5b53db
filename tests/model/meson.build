# spin builds a verifier of its own, so a build with sanitizers would only repeat this test.
if get_option('b_sanitize') == 'none'
  test('model/ring', find_program('check.sh'), args: files('ring.pml'), suite: 'unit',
    protocol: 'tap', timeout: 120)
endif
