//! The client role against the RabbitMQ that `AMQP_URL` names.

pub mod driver;

mod connection;
mod consuming;
mod publishing;
mod streaming;
mod topology;
