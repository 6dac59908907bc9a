use demiurge_surface::Cron;
use jiff::ZonedDateTime;

#[track_caller]
fn due(expression: &str, after: &str, count: usize) -> Vec<String> {
    let cron: Cron = expression.parse().unwrap();
    let times = std::iter::successors(Some(after.parse::<ZonedDateTime>().unwrap()), |time| cron.next_after(time));
    times.skip(1).take(count).map(|time| time.strftime("%m-%d %H:%M%:z").to_string().replace("+00:00", "")).collect()
}

/// A Friday.
const START: &str = "2027-01-01T10:00[UTC]";

#[test]
fn fields_mean_what_they_do_in_crontab() {
    assert_eq!(due("0 9 * * 1-5", START, 2), ["01-04 09:00", "01-05 09:00"]);
    assert_eq!(due("5/20 * * * *", START, 4), ["01-01 10:05", "01-01 10:25", "01-01 10:45", "01-01 11:05"]);
    assert_eq!(due(" 0\t0  1 mar,Jun * ", START, 2), ["03-01 00:00", "06-01 00:00"]);
    assert_eq!(due("0 9 * * fri-sun", START, 3), ["01-02 09:00", "01-03 09:00", "01-08 09:00"]);
    for sunday in ["0 0 * * 0", "0 0 * * 7", "0 0 * * SUN", "@weekly"] {
        assert_eq!(due(sunday, START, 1), ["01-03 00:00"], "{sunday}");
    }
    assert_eq!(due("@midnight", START, 1), ["01-02 00:00"]);
    assert_eq!(due("@monthly", START, 1), ["02-01 00:00"]);
}

#[test]
fn either_day_field_matches_unless_one_starts_with_a_star() {
    assert_eq!(due("0 0 13 * 5", START, 3), ["01-08 00:00", "01-13 00:00", "01-15 00:00"]);
    assert_eq!(due("0 0 */2 * 5", START, 2), ["01-15 00:00", "01-29 00:00"]);
}

#[test]
fn the_next_time_is_on_the_minute_and_strictly_later() {
    let cron: Cron = "* * * * *".parse().unwrap();
    let next = cron.next_after(&"2027-01-01T10:00:00.5[UTC]".parse().unwrap()).unwrap();
    assert_eq!(next, "2027-01-01T10:01[UTC]".parse::<ZonedDateTime>().unwrap());
}

#[test]
fn a_time_that_daylight_saving_skips_fires_once() {
    let before = "2027-03-13T23:00[America/New_York]";
    assert_eq!(due("30 2 * * *", before, 2), ["03-14 03:00-04:00", "03-15 02:30-04:00"]);
    assert_eq!(due("0,30 2,14 * * *", before, 2), ["03-14 03:00-04:00", "03-14 14:00-04:00"]);
}

#[test]
fn a_time_that_daylight_saving_repeats_fires_once() {
    let before = "2027-11-06T23:45[America/New_York]";
    assert_eq!(due("30 1 * * *", before, 2), ["11-07 01:30-04:00", "11-08 01:30-05:00"]);
    assert_eq!(due("30 1-2 * * *", before, 2), ["11-07 01:30-04:00", "11-07 02:30-05:00"]);
    assert_eq!(due("30 1 * * *", "2027-11-07T01:10-05:00[America/New_York]", 1), ["11-08 01:30-05:00"]);
}

#[test]
fn an_hourly_interval_keeps_its_pace_through_a_repeated_hour() {
    let times = due("30 * * * *", "2027-11-07T00:45[America/New_York]", 3);
    assert_eq!(times, ["11-07 01:30-04:00", "11-07 01:30-05:00", "11-07 02:30-05:00"]);
}

#[test]
fn what_cannot_fire_is_refused_with_the_reason() {
    let cases =
        [("0 0 30 2 *", "never comes"), ("0 0 9 * * *", "6 fields"), ("daily", "1 field"), ("61 9 * * *", "minute")];
    for (expression, cause) in
        cases.into_iter().chain([("*/0 * * * *", "minute"), ("0 9 * * funday", "weekday"), ("@reboot", "@daily")])
    {
        let said = expression.parse::<Cron>().unwrap_err().to_string();
        assert!(said.contains(cause), "{said}");
    }
    assert_eq!(due("0 0 29 2 *", START, 1), ["02-29 00:00"]);
}
