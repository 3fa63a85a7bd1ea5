description: Files named <fold>-<class>-<take>.wav
adapter: prefixed
path: ../sounds
