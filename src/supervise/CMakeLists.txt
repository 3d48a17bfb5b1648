cuwarden_module(supervise base trace gpu selftest incident diagnose report deps::elfutils Threads::Threads)
