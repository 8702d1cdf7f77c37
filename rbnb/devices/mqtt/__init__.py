"""Messages from an MQTT broker, for `rbnb mqtt`."""
