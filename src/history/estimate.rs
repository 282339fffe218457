//! How long something takes, when some cases were not followed to their end.
//!
//! To leave out the requests that were withdrawn would flatter the worst zones most. This is the Aalen-Johansen
//! estimator with delayed entry, which is Kaplan-Meier's if no case was ruled out.

/// Shares are sums of fractions, so an exact half may come out just below.
const ROUNDING: f64 = 1e-9;

/// Of cases that are equally long, those that were cut short are known to have outlasted the others, and sort last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    Happened,
    /// It can no longer happen.
    RuledOut,
    /// It had not happened when the case was last seen.
    CutShort,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Case {
    pub seconds: i64,
    pub fate: Fate,
    /// Those of its seconds that lie before the history. Cases that ended in that time are missing, so the ones that
    /// outlasted it say nothing about it.
    pub unseen_seconds: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimate {
    Seconds(i64),
    /// The longest case. The share was not reached by then.
    MoreThan(i64),
    /// So many were ruled out that the share cannot be reached.
    Never,
}

/// After how many seconds it has happened to this share of the cases. `None` if there are none.
pub fn quantile(cases: &[Case], share: f64) -> Option<Estimate> {
    let mut cases = cases.to_vec();
    cases.sort_unstable();
    let longest = cases.last()?.seconds;
    let mut entries: Vec<_> = cases.iter().map(|case| case.unseen_seconds).collect();
    entries.sort_unstable();
    let (mut happened, mut ruled_out) = (0.0, 0.0);
    for (ended, Case { seconds, fate, .. }) in cases.iter().enumerate() {
        let entered = entries.partition_point(|entry| entry <= seconds);
        #[expect(clippy::cast_precision_loss, reason = "far fewer than 2^52 cases")]
        let weight = (1.0 - happened - ruled_out) / (entered - ended) as f64;
        match fate {
            Fate::Happened => happened += weight,
            Fate::RuledOut => ruled_out += weight,
            Fate::CutShort => {}
        }
        if happened >= share - ROUNDING {
            return Some(Estimate::Seconds(*seconds));
        }
    }
    Some(if 1.0 - ruled_out < share - ROUNDING { Estimate::Never } else { Estimate::MoreThan(longest) })
}

#[cfg(test)]
mod tests {
    use super::{Estimate::*, Fate::*, *};

    fn seen_whole(cases: &[(i64, Fate)]) -> Vec<Case> {
        cases.iter().map(|&(seconds, fate)| Case { seconds, fate, unseen_seconds: 0 }).collect()
    }

    #[test]
    fn cases_that_were_cut_short_count_for_as_long_as_they_lasted() {
        let median = |cases: &[(i64, Fate)]| quantile(&seen_whole(cases), 0.5);
        assert_eq!(median(&[]), None);
        assert_eq!(median(&[(30, Happened), (10, Happened), (20, Happened)]), Some(Seconds(20)));
        assert_eq!(median(&[(10, Happened), (500, CutShort), (900, CutShort)]), Some(MoreThan(900)));
        assert_eq!(median(&[(1, CutShort), (2, CutShort), (3, CutShort), (60, Happened)]), Some(Seconds(60)));
        assert_eq!(median(&[(0, RuledOut), (0, RuledOut), (10, Happened)]), Some(Never));
        assert_eq!(median(&[(0, RuledOut), (10, Happened)]), Some(Seconds(10)));
        assert_eq!(median(&[(0, RuledOut), (10, CutShort)]), Some(MoreThan(10)));
    }

    /// By hand, the shares that are left are 5/6 at 1, 5/8 at 3, and 5/16 at 5.
    #[test]
    fn the_weight_of_a_case_that_was_cut_short_goes_to_the_longer_ones() {
        let cases = [(1, Happened), (2, CutShort), (3, Happened), (3, CutShort), (5, Happened), (8, CutShort)];
        let estimates = [0.16, 0.37, 0.38, 0.68, 0.69].map(|share| quantile(&seen_whole(&cases), share).unwrap());
        assert_eq!(estimates, [Seconds(1), Seconds(3), Seconds(5), Seconds(5), MoreThan(8)]);
    }

    #[test]
    fn cases_from_before_the_history_count_only_from_its_beginning() {
        let mut cases = seen_whole(&[(10, Happened), (20, Happened), (950, CutShort)]);
        cases.extend([Case { seconds: 1000, fate: Happened, unseen_seconds: 900 }; 5]);
        assert_eq!([0.5, 0.9].map(|share| quantile(&cases, share).unwrap()), [Seconds(20), Seconds(1000)]);
    }
}
