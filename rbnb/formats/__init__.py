"""Tables and audio files, read into series and written from them."""
