"""One file a suite. Import peers and gramfit inside the contenders, never at the top."""
