//! The role of every message of a history, in so little room that a checkpoint keeps those of evicted messages too.

use shared_vec::SharedVec;

use crate::message::Role;

/// Speakers mostly take turns, so only a role that differs from the one two messages earlier is listed.
#[derive(Clone, Default)]
pub struct Roles {
    listed: SharedVec<(usize, Role)>,
    /// The last role that is listed for an even place, and for an odd one.
    last: [Option<Role>; 2],
}

impl Roles {
    /// Notes the role of the next message, which is at this place.
    pub fn push(&mut self, index: usize, role: Role) {
        if self.last[index % 2].replace(role) != Some(role) {
            self.listed.push((index, role));
        }
    }

    pub fn truncate(&mut self, len: usize) {
        if self.listed.last().is_some_and(|&(index, _)| index >= len) {
            *self = self.listed.iter().copied().take_while(|&(index, _)| index < len).collect();
        }
    }

    pub fn listed(&self) -> &[(usize, Role)] {
        &self.listed
    }

    /// The roles of the first `len` messages.
    pub fn up_to(&self, len: usize) -> impl Iterator<Item = Role> {
        let (mut listed, mut last) = (self.listed.iter().peekable(), [None; 2]);
        (0..len).map_while(move |index| {
            last[index % 2] = listed.next_if(|(place, _)| *place == index).map(|&(_, role)| role).or(last[index % 2]);
            last[index % 2]
        })
    }
}

impl FromIterator<(usize, Role)> for Roles {
    fn from_iter<I: IntoIterator<Item = (usize, Role)>>(listed: I) -> Self {
        let mut roles = Self::default();
        listed.into_iter().for_each(|(index, role)| roles.push(index, role));
        roles
    }
}
