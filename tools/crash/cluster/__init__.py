"""`--setup cluster`: three servers on three nodes of NATS, and clients with all their addresses.

Each blow hits the server that a source writes through, or the node that leads its ring's log. What
was hit stays away until every source has gone on without it. Beyond the checks of one server:

- every server has the same history;
- so has one that starts alone with an empty folder, though a log has lost its start by then.

A blow's failover time is the longest that any source went without an answer, from the blow until
all was whole again. Sources look for answers about every 40 ms.
"""
