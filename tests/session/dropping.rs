//! What is left when the application lets go of a consumer or a channel at an awkward moment.

use crate::support::*;
