"""Gateways between devices and rings. They use only the public client.

- `lines` reads lines of text from stdin or a serial port, for `rbnb push`.
- `mqtt` subscribes to a broker, for `rbnb mqtt`.
- `readings` stores the named values that both of those receive.
- `sound` records from sound cards, and plays to them.
- `wall_clock` converts times of arrival to dates.
"""
