"""Programs for developers that check rbnb. They are no part of the package.

| Module | Job |
| --- | --- |
| `crash` | Kills servers and clients, and checks that nothing acknowledged is lost |
| `soak` | Runs a server for long, and checks that what it uses does not grow |
| `check_install` | Installs the package as a user would, and tries it |
| `surface`, `specimen` | Make the list of public names and the archives in tests/promises |
| `stubs` | Generates the gRPC code |
| `cluster`, `wine` | Start a local cluster; run tests with a Windows Python |
| `children`, `nats_nodes`, `relay` | Processes and breakable connections, for these and for tests |
"""
