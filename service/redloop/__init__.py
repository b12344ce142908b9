"""The control plane: store, gate, targets, scheduler, REST API and command line."""
