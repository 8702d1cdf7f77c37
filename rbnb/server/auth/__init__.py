"""Authentication and authorisation: who makes a call, and whether they may.

`tokens` finds the caller for a token, `interceptor` refuses gRPC calls with no valid token, and
`authorization` checks the right that each RPC needs.
"""
