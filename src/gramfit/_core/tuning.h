/* The sizes that suit each target's registers and caches. one_fit/tiles.pyx explains the terms.

   TILE_HEIGHT × TILE_WIDTH   A tile's sums and operands must fit in the registers. At most 5 × 5.
   EXACT_TILE                 The side of a compensated tile, which has two sums for each pair.
   PACK_ROWS                  The longest pack.
   HELD_TILES                 This many tiles' rows stay in L1, beside one tile's columns.
   BAND_COLUMNS               This much of a pack stays in L2. A multiple of the tiles' sides.
   SHORT_PACK_COLUMNS         Up to here, a pack of 128 rows stays in L1 beside the next rows. */
#pragma once

#if defined(__AVX512F__) /* 32 registers; from 32 KB of L1 and 1 MB of L2 */
enum { TILE_HEIGHT = 5, TILE_WIDTH = 5, EXACT_TILE = 3, PACK_ROWS = 512, HELD_TILES = 1 };
enum { BAND_COLUMNS = 90, SHORT_PACK_COLUMNS = 32 };
#elif defined(__aarch64__) /* from 64 KB of L1 and 512 KB of L2; GCC spills a larger tile */
enum { TILE_HEIGHT = 4, TILE_WIDTH = 4, EXACT_TILE = 3, PACK_ROWS = 256, HELD_TILES = 3 };
enum { BAND_COLUMNS = 120, SHORT_PACK_COLUMNS = 48 };
#else /* AVX2 and SSE2: 16 registers; from 32 KB of L1 and 256 KB of L2 */
enum { TILE_HEIGHT = 3, TILE_WIDTH = 4, EXACT_TILE = 2, PACK_ROWS = 256, HELD_TILES = 2 };
enum { BAND_COLUMNS = 96, SHORT_PACK_COLUMNS = 24 };
#endif
