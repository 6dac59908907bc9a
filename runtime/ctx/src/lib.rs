//! The host side of the ctx SDK.
#![forbid(unsafe_code)]
