//! Stores the ids of one conversation's requests, so that what a later request begins with is there only once.

use std::ops::Range;

use shared_vec::common_prefix;

/// A request that differs from a later one in more than this share of its ids is stored whole.
const MOST_OWN: usize = 4;

/// Appends what the requests need to `store`. Each is then the ids in its first range, followed by those in its second.
///
/// The second is empty unless a template ends a prompt with something that it takes back on the next turn.
pub fn share(requests: &[&[u32]], store: &mut Vec<u32>) -> Vec<[Range<usize>; 2]> {
    let (mut places, mut whole) = (Vec::with_capacity(requests.len()), (0, &[][..]));
    for &ids in requests.iter().rev() {
        let (end, shared) = (store.len(), common_prefix(ids, whole.1));
        if ids.len() - shared > ids.len() / MOST_OWN {
            store.extend_from_slice(ids);
            whole = (end, ids);
            places.push([end..store.len(), 0..0]);
        } else {
            store.extend_from_slice(&ids[shared..]);
            places.push([whole.0..whole.0 + shared, end..store.len()]);
        }
    }
    places.reverse();
    places
}
