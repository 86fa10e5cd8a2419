"""lanebench's transfer engine. Its one Python interface is `lanebench.nixl`."""
