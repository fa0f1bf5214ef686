//! What a cluster exports, and the stream that carries it.
