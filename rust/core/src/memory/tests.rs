use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn key(session: usize) -> Arc<Key> {
    Key { session: session.to_string().into_bytes().into(), ..Key::default() }.into()
}

#[test]
fn expired_logs_give_back_all_their_memory() {
    let (store, start) = (MemoryStore::new(usize::MAX), Instant::now());
    for session in 0..10_000 {
        let settings = [session as u8; 100];
        assert_eq!(
            store.at(start).append(&key(session), b"id", 0, &[&settings, b"turn"], Some(MINUTE), None),
            Ok(true)
        );
    }
    let tables = store.at(start + MINUTE).tables;
    assert_eq!((tables.used, tables.queue.len(), tables.logs.len(), tables.firsts.len()), (0, 0, 0, 0));
    assert!(tables.logs.capacity() + tables.firsts.capacity() < 32);
}

#[test]
fn each_use_moves_the_expiry_in_either_direction() {
    let (store, start) = (MemoryStore::new(usize::MAX), Instant::now());
    let exists =
        |minutes: u32, ttl| store.at(start + MINUTE * minutes).read(&key(0), None, 0, ttl).unwrap().log_id.is_some();
    store.at(start).append(&key(0), b"id", 0, &[b"settings"], Some(MINUTE * 2), None).unwrap();
    assert!(exists(1, Some(MINUTE * 100)) && exists(50, Some(MINUTE * 2)) && exists(51, None));
    assert!(!exists(52, None));
}

#[test]
fn logs_that_begin_alike_are_charged_once_for_their_first_record() {
    let (store, now, settings) = (MemoryStore::new(200_000), Instant::now(), [7; 100_000]);
    for session in 0..100 {
        assert_eq!(store.at(now).append(&key(session), b"id", 0, &[&settings], None, None), Ok(true));
    }
    assert_eq!(store.at(now).tables.firsts.values().collect::<Vec<_>>(), [&100]);
}

#[test]
fn a_write_past_the_limit_changes_nothing() {
    let (store, now) = (MemoryStore::new(2000), Instant::now());
    store.at(now).append(&key(0), b"id", 0, &[b"settings"], None, None).unwrap();
    let used = store.at(now).tables.used;
    for (session, position) in [(0, 1), (1, 0)] {
        let refused = store.at(now).append(&key(session), b"id", position, &[b"other", &[0; 2000]], None, None);
        assert!(matches!(refused, Err(Error::MemoryFull { limit: 2000, .. })));
    }
    let mut locked = store.at(now);
    assert_eq!((locked.tables.used, locked.keys(b"", None, None)), (used, vec![key(0)]));
    assert_eq!(locked.read(&key(0), None, 0, None).unwrap().records, [b"settings"]);
}

#[test]
fn forks_are_charged_once_for_what_they_share_whichever_goes_first() {
    let (store, now, long) = (MemoryStore::new(300_000), Instant::now(), [7; 100_000]);
    store.at(now).append(&key(0), b"id", 0, &[b"settings", &long, b"short", &long], None, None).unwrap();
    for session in 1..100 {
        let start = (&b"id"[..], 1 + session % 4, &b""[..]);
        assert_eq!(store.at(now).fork(&key(0), start, &key(session), b"id", None), Ok(true));
    }
    (0..99).for_each(|session| assert!(store.at(now).delete(&key(session), None, None)));
    assert_eq!(store.at(now).read_range(&key(99), b"id", 2..9).unwrap(), [&b"short"[..], &long]);
    assert!(store.at(now).tables.used > 2 * long.len() && store.at(now).delete(&key(99), None, None));
    assert_eq!(store.at(now).tables.used, 0);
}
