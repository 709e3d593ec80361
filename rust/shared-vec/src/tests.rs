use super::*;

/// A small seeded generator, which keeps this crate free of dependencies.
fn random(seed: &mut u64, below: usize) -> usize {
    *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*seed >> 33) as usize % below
}

#[test]
fn clones_that_diverge_keep_their_own_items() {
    let mut first: SharedVec<u32> = [1, 2].into_iter().collect();
    let (before, mut second) = (first.clone(), first.clone());
    first.push(3);
    second.push(4);
    assert_eq!((&*before, &*first, &*second), (&[1, 2][..], &[1, 2, 3][..], &[1, 2, 4][..]));
    assert_eq!(before.as_ptr(), first.as_ptr());
}

#[test]
fn a_rewrite_leaves_earlier_clones_alone() {
    let mut ids: SharedVec<u32> = [1, 2, 3].into_iter().collect();
    let before = ids.clone();
    ids.rewrite(1, &[2, 9, 9]);
    assert_eq!((&*before, &*ids), (&[1, 2, 3][..], &[1, 2, 9, 9][..]));
}

#[test]
fn a_slice_stays_valid_while_a_clone_appends_behind_it() {
    let reader: SharedVec<String> = ["a".to_owned()].into_iter().collect();
    let (slice, mut writer) = (&*reader, reader.clone());
    (0..40).for_each(|number| writer.push(number.to_string()));
    assert_eq!((slice, writer.len()), (&["a".to_owned()][..], 41));
}

#[test]
fn any_calls_on_any_clones_give_what_plain_vectors_give_and_drop_every_item_once() {
    let alive = Arc::new(());
    for mut seed in 0..if cfg!(miri) { 6 } else { 300 } {
        let mut pairs = vec![(SharedVec::default(), Vec::new())];
        for step in 0..120 {
            let (place, count) = (random(&mut seed, pairs.len()), random(&mut seed, 6));
            let (shared, plain) = &mut pairs[place];
            let item = (step, alive.clone());
            match random(&mut seed, 6) {
                0 | 1 => (shared.push(item.clone()), plain.push(item)).0,
                2 => (shared.append(vec![item.clone(); count]), plain.extend(vec![item; count])).0,
                3 => (shared.truncate(count * 2), plain.truncate(count * 2)).0,
                4 => pairs.push(pairs[place].clone()),
                _ if pairs.len() > 1 => drop(pairs.swap_remove(place)),
                _ => {}
            }
            assert!(pairs.iter().all(|(shared, plain)| **shared == **plain));
        }
    }
    assert_eq!(Arc::strong_count(&alive), 1);
}

#[test]
fn threads_that_race_for_the_free_space_each_get_their_own_items() {
    let start: SharedVec<Box<usize>> = (0..3).map(Box::new).collect();
    std::thread::scope(|scope| {
        for thread in 1..4 {
            let mut own = start.clone();
            scope.spawn(move || {
                (0..8).for_each(|step| own.push(Box::new(thread * 100 + step)));
                assert!(own.iter().map(|item| **item).eq((0..3).chain(thread * 100..thread * 100 + 8)));
            });
        }
        assert_eq!(start.iter().map(|item| **item).sum::<usize>(), 3);
    });
}

#[test]
fn a_clone_that_panics_during_a_copy_leaves_the_vector_whole() {
    struct Fragile(Box<u8>);
    impl Clone for Fragile {
        fn clone(&self) -> Self {
            assert_ne!(*self.0, 2, "this item cannot be cloned");
            Self(self.0.clone())
        }
    }
    let mut first: SharedVec<_> = [2, 1].map(|number| Fragile(Box::new(number))).into_iter().collect();
    let mut second = first.clone();
    first.push(Fragile(Box::new(3)));
    let copy = std::panic::AssertUnwindSafe(|| second.append(vec![Fragile(Box::new(4))]));
    assert!(std::panic::catch_unwind(copy).is_err());
    assert_eq!([&first, &second].map(|items| items.iter().map(|item| *item.0).sum::<u8>()), [6, 3]);
}

#[test]
fn the_common_prefix_ends_at_the_first_difference_wherever_it_is() {
    let long: Vec<u32> = (0..600).collect();
    for at in [0, 1, 255, 256, 257, 599] {
        let mut other = long.clone();
        other[at] += 1;
        assert_eq!((common_prefix(&long, &other), common_prefix(&long[..at], &other)), (at, at));
    }
}
