"""Stores the messages of an MQTT broker, for `rbnb mqtt`.

`broker` holds the settings, and `connection` keeps a session open. Messages wait in the `inbox`
until `recorder` has stored them. A broker may send a message again. If that has its own time, the
server passes over it as a repeat. For the others, `retained` and `redelivery` work out which ones
the ring may already have.
"""
