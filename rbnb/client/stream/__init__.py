"""The read path of subscriptions and monitors, from the connection to the user's loop."""
