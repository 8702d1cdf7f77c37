"""The bus: workers, the calls to them, and the channels that they compute."""
