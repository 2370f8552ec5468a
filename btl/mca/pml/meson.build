# These two know nothing of Open MPI, and the unit tests link them.
lean_plain_sources = files('header.c', 'match.c')
lean_sources = lean_plain_sources + files(
  'arrive.c',
  'component.c',
  'data.c',
  'host.c',
  'message.c',
  'peer.c',
  'probe.c',
  'pull.c',
  'push.c',
  'receive.c',
  'request.c',
  'route.c',
  'send.c',
  'state.c',
)
