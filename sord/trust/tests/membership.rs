//! Joining and revoking, as the nodes of a pool would do it.
#![cfg(test)]

use proptest::{prelude::*, test_runner::RngSeed};
use sord_trust::*;

const NOW: UnixTime = 1_000;
const EXPIRY: UnixTime = 2_000;

fn key(seed: u8) -> SecretKey {
    SecretKey::from_seed([seed; 32])
}

struct Node {
    key: SecretKey,
    certificate: Certificate,
}

impl Node {
    fn id(&self) -> NodeId {
        NodeId::of(&self.key)
    }

    fn signatory(&self) -> Signatory<'_> {
        Signatory::Node(&self.key, &self.certificate)
    }

    fn invite(&self, seed: u8, role: Role) -> Token {
        self.signatory().invite(key(seed), role, None, EXPIRY, vec![])
    }
}

fn found(seed: u8) -> (Trust, Node) {
    let (authority, key) = (key(seed), key(seed + 1));
    let certificate = Certificate::of_founder(&authority, NodeId::of(&key), NOW);
    (Trust::new(PoolId::of(&authority)), Node { key, certificate })
}

fn join(trust: &Trust, token: &Token, seed: u8, through: &Node) -> Result<Node, Rejection> {
    let id = NodeId::of(&key(seed));
    let certificate = trust.admit(Application::new(token, id), id, through.signatory(), NOW)?;
    Ok(Node { key: key(seed), certificate })
}

fn role(trust: &Trust, node: &Node) -> Result<Role, Rejection> {
    trust.verify(&node.certificate, node.id()).map(|standing| standing.role)
}

#[test]
fn any_member_admits_and_an_admin_invites() {
    let (trust, founder) = found(1);
    let admin = join(&trust, &founder.invite(10, Role::Admin), 20, &founder).unwrap();
    let member = join(&trust, &founder.invite(11, Role::Member), 21, &admin).unwrap();
    let client = join(&trust, &admin.invite(12, Role::Client), 22, &member).unwrap();

    assert_eq!(role(&trust, &member), Ok(Role::Member));
    assert_eq!(role(&trust, &client), Ok(Role::Client));
    assert!(client.certificate.standing().user.is_some());
}

#[test]
fn roles_cannot_be_exceeded() {
    let (mut trust, founder) = found(1);
    let token = founder.invite(10, Role::Member);
    let member = join(&trust, &token, 20, &founder).unwrap();
    let client = join(&trust, &founder.invite(11, Role::Client), 21, &founder).unwrap();

    let by_member = join(&trust, &member.invite(12, Role::Admin), 22, &founder);
    assert_eq!(by_member.err(), Some(Rejection::NotAllowed));
    assert_eq!(join(&trust, &token, 23, &client).err(), Some(Rejection::NotAllowed));
    let coup = Revocation { nodes: [founder.id()].into(), ..Revocation::default() };
    assert_eq!(trust.learn(&member.signatory().decree(coup)), Err(Rejection::NotAllowed));
}

#[test]
fn expired_foreign_and_replayed_credentials_are_named() {
    let (trust, founder) = found(1);
    let (_, stranger) = found(5);
    let token = founder.invite(10, Role::Member);
    let (id, thief) = (NodeId::of(&key(20)), NodeId::of(&key(21)));
    let admit =
        |peer, now| trust.admit(Application::new(&token, id), peer, founder.signatory(), now);

    assert_eq!(admit(id, EXPIRY + 1), Err(Rejection::Expired));
    assert_eq!(admit(thief, NOW), Err(Rejection::Replayed));
    assert_eq!(trust.verify(&admit(id, NOW).unwrap(), thief), Err(Rejection::Replayed));
    assert_eq!(role(&trust, &stranger), Err(Rejection::OtherPool));
}

#[test]
fn a_revoked_node_lets_nobody_else_in_but_its_earlier_guests_stay() {
    let (mut trust, founder) = found(1);
    let token = founder.invite(10, Role::Member);
    let rogue = join(&trust, &token, 20, &founder).unwrap();
    let innocent = join(&trust, &token, 21, &rogue).unwrap();
    let unaware = trust.clone();

    let mut revocation = Revocation {
        nodes: [rogue.id()].into(),
        invitations: [token.invitation.id()].into(),
        ..Revocation::default()
    };
    revocation.spare([&innocent.certificate.lineage()]);
    let notice = founder.signatory().decree(revocation);
    assert_eq!(trust.learn(&notice), Ok(true));
    assert_eq!(trust.learn(&notice), Ok(false));

    assert_eq!(role(&trust, &rogue), Err(Rejection::Revoked));
    assert_eq!(role(&trust, &innocent), Ok(Role::Member));
    assert_eq!(join(&trust, &token, 22, &founder).err(), Some(Rejection::Closed));
    let smuggled = join(&unaware, &token, 23, &rogue).unwrap();
    assert_eq!(role(&trust, &smuggled), Err(Rejection::SponsorRevoked));
}

#[test]
fn a_token_survives_being_wrapped_by_a_mailer() {
    let token = found(1).1.invite(10, Role::Member);
    let text = token.reveal();
    let wrapped = format!("\u{feff} {}\r\n{}\n", &text[..70], &text[70..]);
    assert_eq!(wrapped.parse::<Token>().unwrap().invitation, token.invitation);
    assert!(!format!("{token:?}").contains(&text[5..30]));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_cut_or_mistyped_token_is_called_damaged(at in any::<prop::sample::Index>(), cut: bool) {
        let mut text = found(1).1.invite(10, Role::Member).reveal();
        let at = 5 + at.index(text.len() - 5);
        let typo = if &text[at..=at] == "a" { "b" } else { "a" };
        if cut { text.truncate(at) } else { text.replace_range(at..=at, typo) }
        prop_assert_eq!(text.parse::<Token>().err(), Some(TokenError::Damaged));
    }

    #[test]
    fn no_flipped_bit_leaves_a_certificate_valid(at in any::<prop::sample::Index>(), bit in 0..8) {
        let (trust, founder) = found(1);
        let member = join(&trust, &founder.invite(10, Role::Member), 20, &founder).unwrap();
        let mut bytes = cbor4ii::serde::to_vec(Vec::new(), &member.certificate)?;
        *at.get_mut(&mut bytes) ^= 1_u8 << bit;
        if let Ok(altered) = cbor4ii::serde::from_slice::<Certificate>(&bytes) {
            prop_assert!(altered == member.certificate || trust.verify(&altered, member.id()).is_err());
        }
    }
}
