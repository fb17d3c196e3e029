//! What a pool stands in front of.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PoolKind {
    Dataverse,
    Http,
}
