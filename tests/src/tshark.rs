//! Decodes captures with tshark, an independent judge of our bytes.
