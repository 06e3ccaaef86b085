#![no_main]

use amqp_sansio_fuzz::{run, tables};

libfuzzer_sys::fuzz_target!(|data: &[u8]| run(tables, data));
