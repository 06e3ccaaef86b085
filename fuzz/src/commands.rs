//! What a plain client and a recovering one have in common.

use amqp_sansio::method::{BasicPublish, Method};
use amqp_sansio::recovery::{Event, RecoveringClient};
use amqp_sansio::{
    ChannelId, Client, Content, DeliveryTag, Error, Instant, PublishId, RequestId, Verdict,
};

use crate::tap::Outlet;

type Received<'a> = Result<Option<Event<'a>>, Error>;

macro_rules! commands {
    ($(fn $name:ident ($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        pub trait Commands: Outlet {
            $(fn $name (&mut self, $($argument: $type),*) -> Result<$output, Error>;)*
            fn receive<'a>(&mut self, input: &mut &'a [u8], now: Instant) -> Received<'a>;
            fn plain(&self) -> &Client;
            fn end_input(&mut self);
            fn tick(&mut self, now: Instant);
            fn give_up(&mut self);
        }

        impl Commands for Client {
            $(fn $name (&mut self, $($argument: $type),*) -> Result<$output, Error> {
                Client::$name(self, $($argument),*)
            })*
            fn receive<'a>(&mut self, input: &mut &'a [u8], now: Instant) -> Received<'a> {
                Ok(Client::receive(self, input, now)?.map(Event::Client))
            }
            fn plain(&self) -> &Client {
                self
            }
            fn end_input(&mut self) {
                _ = self.handle_eof();
            }
            fn tick(&mut self, now: Instant) {
                crate::tap::handle_timeout(self, now);
            }
            fn give_up(&mut self) {
                self.abort(Error::Aborted);
            }
        }

        impl Commands for RecoveringClient {
            $(fn $name (&mut self, $($argument: $type),*) -> Result<$output, Error> {
                RecoveringClient::$name(self, $($argument),*)
            })*
            fn receive<'a>(&mut self, input: &mut &'a [u8], now: Instant) -> Received<'a> {
                RecoveringClient::receive(self, input, now)
            }
            fn plain(&self) -> &Client {
                self.connection()
            }
            fn end_input(&mut self) {
                self.handle_eof();
            }
            fn tick(&mut self, now: Instant) {
                self.handle_timeout(now);
            }
            fn give_up(&mut self) {
                self.abort(Error::Aborted);
            }
        }
    };
}

commands! {
    fn open_channel() -> ChannelId;
    fn close_channel(channel: ChannelId) -> ();
    fn request(channel: ChannelId, method: Method<'_>) -> RequestId;
    fn send(channel: ChannelId, method: Method<'_>) -> ();
    fn publish(channel: ChannelId, to: &BasicPublish<'_>, content: Content<'_>) -> Option<PublishId>;
    fn settle(tag: DeliveryTag, verdict: Verdict) -> ();
}
