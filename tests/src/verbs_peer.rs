//! Verbs and CM calls made on rxe in a guest.
