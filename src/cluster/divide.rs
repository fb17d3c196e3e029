//! Divides one limit among the replicas that want it.

/// Idle replicas keep their reserve against busy ones if the limit holds this many units for each.
const UNITS_PER_IDLER: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(super) struct Bid {
    pub id: u64,
    pub want: u64,
    pub busy: bool,
    /// Takes nothing beyond its want.
    pub leaving: bool,
    /// When there are more busy bidders than units, the lowest places get them.
    pub place: i64,
}

/// What each bidder is due. Those that want less than an even part get what they want, the others
/// split the rest evenly, and what nobody wants is spread over all. The order of `bids` does not
/// matter, so every replica comes to the same result.
pub(super) fn divide(limit: u64, bids: &[Bid]) -> Vec<u64> {
    let count = |busy| {
        bids.iter()
            .filter(|it| it.busy == busy && it.want > 0)
            .count() as u64
    };
    let scarce = count(true) > limit;
    let reserves_are_cheap = count(false) * UNITS_PER_IDLER <= limit;
    let mut line: Vec<usize> = (0..bids.len()).collect();
    line.sort_by_key(|&index| (scarce.then_some(bids[index].place), bids[index].id));

    let mut dues = vec![0; bids.len()];
    let mut serve = |ceiling: &dyn Fn(&Bid) -> u64| loop {
        let mut room = limit - dues.iter().sum::<u64>();
        let open = |&&index: &&usize| dues[index] < ceiling(&bids[index]);
        let open: Vec<usize> = line.iter().filter(open).copied().collect();
        if room == 0 || open.is_empty() {
            return;
        }
        let each = (room / open.len() as u64).max(1);
        for index in open {
            let more = each.min(ceiling(&bids[index]) - dues[index]).min(room);
            dues[index] += more;
            room -= more;
        }
    };
    serve(&|bid| bid.want * u64::from(bid.busy || reserves_are_cheap));
    serve(&|bid| bid.want);
    serve(&|bid| limit * u64::from(!bid.leaving));
    dues
}
