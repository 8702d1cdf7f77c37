import numpy as np
import pytest

import rbnb


@pytest.fixture
def window():
    """Makes a map from `name=(seconds, values)`."""

    def make(**channels):
        result = rbnb.ChannelMap()
        for name, (seconds, values) in channels.items():
            result.put(name, values, times=np.array(seconds, "M8[s]"))
        return result

    return make
