"""Sound cards, lines of text and MQTT, as sources and sinks of the public client."""
