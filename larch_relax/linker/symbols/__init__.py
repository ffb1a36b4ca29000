"""Global symbols: resolution, common and script symbols, versions, imports and exports."""
