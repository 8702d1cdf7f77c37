"""Made-up readings, in the layouts that these loggers write."""

from zoneinfo import ZoneInfo

import pytest

from rbnb.model.errors import InvalidArgument


@pytest.mark.parametrize("title", ["", "Ridge station, March\r\n\r\n"])
def test_campbell(read, title):
    found = read(
        f'{title}"TOA5","Ridge","CR300","1001","CR300.Std.10","CPU:met.CR300","4242","Hourly"\r\n'
        '"TIMESTAMP","RECORD","AirT_Avg","Soil(1)","Gust_TMx"\r\n'
        '"TS","RN","Deg C","m^3/m^3",""\r\n'
        '"","","Avg","Smp","TMx"\r\n'
        '"2025-03-01 23:00:00",7,-1.5,"NAN","2025-03-01 22:41:10"\r\n'
        '"2025-03-01 24:00:00",8,"NAN",0.31,"2025-03-01 23:02:00"\r\n',
        "met.dat",
    )
    assert found.values == {
        "AirT_Avg": [-1.5],
        "Soil(1)": [0.31],
        "Gust_TMx": ["2025-03-01 22:41:10", "2025-03-01 23:02:00"],
    }
    assert found.units == {"AirT_Avg": "Deg C", "Soil(1)": "m^3/m^3"}
    assert found.times("Soil(1)") == ["2025-03-02T00:00:00"]
    assert found.notes == "Times with no zone are read as UTC; --timezone names another."


def test_hoboware(read):
    found = read(
        '\ufeff"Plot Title: Pond"\n'
        '"#","Date Time, GMT-05:00","Temp, °C (LGR S/N: 1, SEN S/N: 2, LBL: top)",'
        '"Temp, °C (LGR S/N: 1, SEN S/N: 3, LBL: bed)","Stopped (LGR S/N: 1)"\n'
        "1,03/04/25 11:00:00 PM,4.5,3.5\n"
        "2,03/05/25 12:00:00 AM,4.25,-888.88,\n"
        "3,03/05/25 12:00:07 AM,,,Logged\n"
    )
    assert found.values == {"Temp top": [4.5, 4.25], "Temp bed": [3.5], "Stopped": ["Logged"]}
    assert found.units == {"Temp top": "°C", "Temp bed": "°C"}
    assert found.times("Temp top") == ["2025-03-05T04:00:00", "2025-03-05T05:00:00"]


def test_a_hobo_that_followed_daylight_saving(read):
    text = 'Serial Number:1\n\n"Date Time, GMT -0700","Temp, (*C)",Button Up\n' + "".join(
        f"2025-11-02 0{clock}:00,9, \n"
        for clock in ("0:30", "1:00", "1:30", "1:00", "1:30", "2:00")
    )
    with pytest.raises(InvalidArgument, match=r"line 7: .* --timezone America/Los_Angeles"):
        read(text)
    found = read(text, timezone=ZoneInfo("America/Los_Angeles"))
    assert found.times("Temp")[::5] == ["2025-11-02T07:30:00", "2025-11-02T10:00:00"]
    assert found.units == {"Temp": "*C"}


def test_hoboconnect(read):
    found = read("#,Date-Time (CET),Temperature (°C) ,Started\n1,03/14/2025 14:30:00,4.5,\n")
    assert found.times("Temperature (°C)") == ["2025-03-14T13:30:00"]
    assert (list(found.values), found.units) == (["Temperature (°C)"], {"Temperature (°C)": "°C"})


def test_ndbc_realtime(read):
    found = read(
        "#YY  MM DD hh mm WDIR WSPD   PRES PTDY\n"
        "#yr  mo dy hr mn degT m/s     hPa  hPa\n"
        "2025 03 01 00 10  99   MM   999.0 +0.4\n"
        "2025 03 01 00 00  MM  4.0  1000.1   MM\n",
        "buoy.txt",
    )
    assert found.values == {"WDIR": [99], "WSPD": [4], "PRES": [1000.1, 999], "PTDY": [0.4]}
    assert found.units == {"WDIR": "degT", "WSPD": "m/s", "PRES": "hPa", "PTDY": "hPa"}
    assert found.times("PRES") == ["2025-03-01T00:00:00", "2025-03-01T00:10:00"]


@pytest.mark.parametrize(
    ("header", "time", "names"),
    [
        ("#YY  MM DD hh mm WDIR WVHT PRES ATMP", "1998 01 02 0{} 00", "WDIR WVHT PRES ATMP"),
        ("YYYY MM DD hh WD WVHT BAR ATMP", "1998 01 02 0{}", "WD WVHT BAR ATMP"),
        ("YY MM DD hh WD WVHT BAR ATMP", "98 01 02 0{}", "WD WVHT BAR ATMP"),
    ],
)
def test_ndbc_historical_marks_depend_on_the_column(read, header, time, names):
    rows = f"{time.format(0)} 999 99.00 9999.0 999.0\n{time.format(1)}  99  1.25  999.0   9.9\n"
    found = read(f"{header}\n{rows}", "buoy.txt")
    assert found.values == dict(zip(names.split(), [[99], [1.25], [999], [9.9]], strict=True))
    assert found.times("WVHT") == ["1998-01-02T01:00:00"]


@pytest.mark.parametrize(
    ("names", "units", "marks"),
    [
        ("PRES PTIME WSPD WTIME", "hPa hhmm m/s hhmm", "9999.0 9999 99.0 9999"),
        ("ss T HEIGHT", "s - m", "00 1 9999.000"),
        ("DIR01 SPD01", "degT cm/s", "999 999"),
    ],
)
def test_other_ndbc_files(read, names, units, marks):
    ones = " ".join("1" for _ in names.split())
    found = read(
        f"#YY MM DD hh mm {names}\n#yr mo dy hr mn {units}\n"
        f"2025 03 01 00 00 {marks}\n2025 03 01 00 10 {ones}\n"
    )
    last = names.split()[-1]
    assert (found.values[last], found.units[last]) == ([1], units.split()[-1])
    assert max(map(max, found.values.values())) == 1
