//! How many request budgets a user has, and how far their header lags, from a burst of calls.
//!
//! If 600 calls lower the header by 200 on average, they are spread over three budgets. The lag is
//! the delay by which the header's fall best matches the calls that were made.

/// The lags that are tried, in seconds.
const LAG_STEP: f64 = 0.1;
/// A smaller fall, or more budgets than these, is a header that does not count our calls.
const LEAST_FALL: f64 = 5.0;
const MOST_BUDGETS: f64 = 20.0;
/// How far the ratio of calls to fall may be from a whole number, as a part of that number.
const TOLERANCE: f64 = 0.2;

/// One answered request.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// In seconds.
    pub at: f64,
    pub remaining: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fit {
    pub budgets: u32,
    pub lag: f64,
}

/// `readings` are in order: `before` of them precede the burst, and the last `settled` seconds of
/// them follow it by at least as long. `None` if our calls alone do not explain the header.
pub fn fit(readings: &[Reading], before: usize, settled: f64, window: f64) -> Option<Fit> {
    let end = readings.last()?.at;
    let late = readings.partition_point(|it| it.at < end - settled);
    let remaining = readings.iter().map(|it| it.remaining.map(f64::from));
    let remaining: Vec<_> = remaining.collect::<Option<_>>()?;
    if before == 0 || late <= before {
        return None;
    }
    let rise = |series: &[f64]| mean(&series[late..]) - mean(&series[..before]);
    let fall = -rise(&remaining);

    let made_by = |moment: f64| readings.partition_point(|it| it.at <= moment) as f64;
    let try_lag = |step: u32| {
        let lag = f64::from(step) * LAG_STEP;
        let counted = |it: &Reading| made_by(it.at - lag) - made_by(it.at - lag - window);
        let counted: Vec<_> = readings.iter().map(counted).collect();
        let ratio = rise(&counted) / fall;
        // With the right lag, this is the same for every reading: the limit.
        let limit = |(remaining, counted): (&f64, &f64)| remaining + counted / ratio;
        let limits: Vec<_> = remaining.iter().zip(&counted).map(limit).collect();
        let middle = mean(&limits);
        let scatter: f64 = limits.iter().map(|it| (it - middle).abs()).sum();
        (ratio > 0.0).then_some((scatter, step, ratio))
    };
    let longest = (settled / LAG_STEP) as u32;
    let fits = (0..=longest).filter_map(try_lag);
    let (_, step, ratio) = fits.min_by(|a, b| a.0.total_cmp(&b.0))?;

    let budgets = ratio.round();
    let explained = fall >= LEAST_FALL
        && step < longest
        && (1.0..=MOST_BUDGETS).contains(&budgets)
        && (ratio - budgets).abs() <= TOLERANCE * budgets;
    explained.then_some(Fit {
        budgets: budgets as u32,
        lag: f64::from(step) / LAG_STEP.recip(),
    })
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Ten calls, a burst of 450 and 24 s of slow calls, spread over `servers` at random. The header
    /// shows what `count` makes of the calls on one server.
    fn measured(servers: usize, lag: f64, count: impl Fn(f64, usize) -> usize) -> Option<Fit> {
        let mut random = fastrand::Rng::with_seed(1);
        let gaps = [(10, 0.05), (450, 0.007), (96, 0.25)];
        let (mut at, mut calls) = (0.0, vec![Vec::new(); servers]);
        let mut readings = Vec::new();
        for gap in gaps.into_iter().flat_map(|(calls, gap)| vec![gap; calls]) {
            at += gap;
            let server = &mut calls[random.usize(..servers)];
            server.push(at);
            let seen = server.partition_point(|&it| it <= at - lag);
            let remaining = Some(6000 - count(at, seen) as u32);
            readings.push(Reading { at, remaining });
        }
        fit(&readings, 10, 12.0, 300.0)
    }

    #[test]
    fn budgets_and_lag_are_found() {
        for servers in [1, 2, 3, 8, 16] {
            for lag in [0.0, 0.5, 2.0, 5.0] {
                let fit = measured(servers, lag, |_, calls| calls).unwrap();
                assert_eq!(fit.budgets as usize, servers, "{fit:?}, lag {lag}");
                assert!((fit.lag - lag).abs() < 0.35, "{fit:?}, lag {lag}");
            }
        }
    }

    #[test]
    fn a_header_that_our_calls_do_not_explain_gives_no_result() {
        assert_eq!(measured(1, 0.0, |_, _| 0), None);
        assert_eq!(measured(1, 0.0, |_, calls| calls / 400), None);
        assert_eq!(measured(1, 60.0, |_, calls| calls), None);
        let another_program = |at: f64, calls| calls + (20.0 * at) as usize;
        assert_eq!(measured(1, 0.0, another_program), None);
    }
}
