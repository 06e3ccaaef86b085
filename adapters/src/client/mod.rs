//! The client's handles, and the state that they share.

mod channel;
mod confirms;
mod connection;
mod consumer;
mod delivery;
mod dispatch;
mod events;
mod inbox;
mod publish;
mod recovery;
mod rpc;
mod state;

pub use channel::{Channel, Queue};
pub use connection::Connection;
pub use consumer::{Consumer, ConsumerEnd};
pub use delivery::{Delivery, Settled, SettlementProbe};
pub use events::{ConnectionEvent, Events};
pub use publish::Confirmation;
pub use rpc::RpcClient;

pub(crate) use recovery::{BoxError, Provider};

pub(crate) type Shared = crate::engine::Shared<state::State>;
