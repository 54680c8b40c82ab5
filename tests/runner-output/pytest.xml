<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests"><testsuite name="pytest" errors="0" failures="1" skipped="1" tests="4" time="0.044" timestamp="2027-01-02T17:20:33.124852+00:00"><testcase classname="test_dates" name="test_days" time="0.000" /><testcase classname="test_dates" name="test_months" time="0.000" /><testcase classname="test_dates" name="test_weeks" time="0.000"><failure message="AssertionError: assert 'größe' == 'size'&#10;  &#10;  - size&#10;  + größe">def test_weeks():
&gt;       assert "größe" == "size"
E       AssertionError: assert 'größe' == 'size'
E         
E         - size
E         + größe

test_dates.py:13: AssertionError</failure></testcase><testcase classname="test_dates" name="test_leap" time="0.000"><skipped type="pytest.skip" message="unconditional skip">test_dates.py:16: unconditional skip</skipped></testcase></testsuite></testsuites>
