"""Routes: calls that other servers answer, in whole or in part. None of their data is stored here.

A name such as `field:lab/x` lies behind the route `field`. `router` splits a call into subcalls,
one for each server, and `peer` is the link to such a server. `listings`, `requests` and `streams`
make the subcalls, add the route's prefix to the names, and merge the replies.
"""
