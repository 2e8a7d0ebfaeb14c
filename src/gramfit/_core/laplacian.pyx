"""A preconditioner for poorly connected factors: the approximate Cholesky factor of a Laplacian.

Once the first factor is eliminated, the levels of another form a graph, in which a firm is joined
to the firms that share its workers. Eliminating a node would join all its neighbours to each other.
Kyng and Sachdeva's method joins them by a random tree instead, whose expectation is that clique, so
the factor stays about as sparse as the graph. Where it can be afforded, each edge is first split
into several, which draw a tree each and so come nearer to the clique.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint64_t
from libc.stdlib cimport qsort

from gramfit._core.common.cell_table cimport Cells, cells_of
from gramfit._core.common.arrays cimport doubles, integers
from gramfit._core.common.codes cimport codes_in
from gramfit._core.vector cimport *

cnp.import_array()

cdef enum:
    MAX_INSERTION_SORT = 24
    RECENT_BITS = 18  # of the table by which repeated edges are joined
    MAX_PROBES = 8
    MAX_COPIES = 8
    CELLS_PER_EDGE = 4  # which copies must leave

cdef uint64_t GOLDEN_RATIO = 0x9E3779B97F4A7C15

cdef struct Neighbour:
    double weight
    double weight_from_here  # its own and that of all the heavier ones
    int32_t node
    int32_t n_edges

cdef struct Edge:
    double weight
    int32_t one, another


cdef int by_weight(const void* left, const void* right) noexcept nogil:
    cdef const Neighbour* a = <const Neighbour*> left
    cdef const Neighbour* b = <const Neighbour*> right
    return (a.weight > b.weight) - (a.weight < b.weight) or a.node - b.node


@cython.final
cdef class Star:
    """The neighbours of the node that is being eliminated."""

    cdef Neighbour* neighbours
    cdef int32_t* place_of  # each node's place among them, or -1
    cdef Py_ssize_t count
    cdef uint64_t random_state  # always seeded alike, so that results repeat
    cdef tuple keep_alive

    def __cinit__(self, Py_ssize_t n_nodes):
        self.keep_alive = np.empty((n_nodes, 3)), np.full(n_nodes, -1, np.int32)
        self.neighbours = <Neighbour*> doubles(self.keep_alive[0])
        self.place_of = codes_in(self.keep_alive[1])

    cdef inline void join(self, int32_t node, double weight) noexcept nogil:
        if self.place_of[node] < 0:
            self.place_of[node], self.neighbours[self.count] = self.count, Neighbour(0, 0, node, 0)
            self.count += 1
        self.neighbours[self.place_of[node]].weight += weight
        self.neighbours[self.place_of[node]].n_edges += 1

    cdef inline double finish(self) noexcept nogil:
        """Sort the neighbours, lightest first, and give their total weight."""
        cdef Neighbour* star = self.neighbours
        cdef Neighbour moved
        cdef Py_ssize_t i, j
        cdef double total = 0
        if self.count > MAX_INSERTION_SORT:
            qsort(star, self.count, sizeof(Neighbour), by_weight)
        for i in range(1, self.count):
            moved, j = star[i], i
            while j and star[j - 1].weight > moved.weight:
                star[j] = star[j - 1]
                j -= 1
            star[j] = moved
        for i in range(self.count - 1, -1, -1):
            total += star[i].weight
            star[i].weight_from_here, self.place_of[star[i].node] = total, -1
        return total

    cdef inline Edge sample(self, Py_ssize_t i) noexcept nogil:
        """An edge from neighbour i to a heavier one, drawn in proportion to its weight."""
        cdef const Neighbour* star = self.neighbours
        cdef Py_ssize_t chosen = i + 1, span = self.count - chosen, half
        cdef double heavier = star[chosen].weight_from_here
        self.random_state = self.random_state * 6364136223846793005ULL + 1442695040888963407ULL
        cdef double draw = heavier * (self.random_state >> 11) / 9007199254740992.0
        while span > 1:
            half = span // 2
            chosen += half * (star[chosen + half].weight_from_here > draw)
            span -= half
        cdef double weight = star[i].weight * (heavier / star[0].weight_from_here)
        return Edge(weight, star[i].node, star[chosen].node)


@cython.final
cdef class ApproximateCholesky:
    """For one of the other factors of a `CellTable`, whose levels are the range `nodes`."""

    cdef Py_ssize_t n_nodes
    # In the order of elimination: each node, its pivot, and where its column of the factor starts.
    cdef cnp.ndarray order, pivots, starts
    # The columns: the later nodes that each was joined to, and their shares of its weight.
    cdef cnp.ndarray later, shares

    def __cinit__(self, table, Py_ssize_t factor, nodes):
        self.n_nodes = len(nodes)
        star = Star(self.n_nodes)
        edges = self.edges_of(cells_of(table), factor, nodes.start, star)
        degrees = np.bincount(edges.view(np.int32)[:, 2:].ravel(), minlength=self.n_nodes)
        ties = np.random.default_rng(0).random(self.n_nodes)  # a band must not be taken in order
        self.order = np.argsort(degrees + ties).astype(np.int32)
        n_copies = min(max(len(table.others) // (CELLS_PER_EDGE * len(edges) + 1), 1), MAX_COPIES)
        edges[:, 0] /= n_copies
        self.eliminate(edges.repeat(n_copies, axis=0), star, n_copies)

    cdef edges_of(self, Cells cells, Py_ssize_t factor, int32_t first_node, Star star):
        """Eliminate the levels of the first factor."""
        found = np.empty((cells.starts[cells.n_levels], 2))
        cdef Edge* edges = <Edge*> doubles(found)
        cdef Py_ssize_t n_edges = 0, level, cell, i
        recent_edges = np.full((1 << RECENT_BITS) + MAX_PROBES, -1, np.int64)
        cdef int64_t* recent = integers(recent_edges)
        cdef Edge edge
        cdef uint64_t slot
        with nogil:
            for level in range(cells.n_levels):
                star.count = 0
                for cell in range(cells.starts[level], cells.starts[level + 1]):
                    star.join(
                        cells.others[cell * cells.n_others + factor] - first_node,
                        cells.weights[cell * cells.n_parts],
                    )
                star.finish()
                for i in range(star.count - 1):
                    edge = star.sample(i)
                    if edge.one > edge.another:
                        edge.one, edge.another = edge.another, edge.one
                    slot = (<uint64_t> edge.one << 32 | edge.another) * GOLDEN_RATIO
                    slot >>= 64 - RECENT_BITS
                    n_edges += add_edge(edge, edges, n_edges, recent + slot)
        return found[:n_edges]

    cdef eliminate(self, cnp.ndarray found, Star star, int n_copies):
        """Each edge is listed at its end that goes first. New edges take the places of the old."""
        cdef Py_ssize_t n_edges = len(found), step, edge, i, size = 0
        ranks = np.argsort(self.order).astype(np.int32)
        links = np.full(self.n_nodes + n_edges, -1, np.int64)
        self.pivots, self.starts = np.zeros(self.n_nodes), np.zeros(self.n_nodes + 1, np.int64)
        self.later, self.shares = np.empty(0, np.int32), np.empty(0)
        cdef Edge* edges = <Edge*> doubles(found)
        cdef const int32_t* rank = codes_in(ranks)
        cdef const int32_t* order = codes_in(self.order)
        cdef int64_t* first_edge = integers(links)
        cdef int64_t* next_edge = first_edge + self.n_nodes
        cdef int64_t* starts = integers(self.starts)
        cdef double* pivots = doubles(self.pivots)
        cdef int32_t* later = NULL
        cdef double* shares = NULL
        cdef Py_ssize_t room = 0, following, n_draws, _
        with nogil:
            for edge in range(n_edges):
                enlist(edges, edge, rank, first_edge, next_edge)
            for step in range(self.n_nodes):
                star.count, edge = 0, first_edge[order[step]]
                while edge >= 0:
                    star.join(edges[edge].another, edges[edge].weight)
                    edge = next_edge[edge]
                pivots[step] = star.finish()
                if size + star.count > room:
                    room = 2 * (size + star.count)
                    with gil:
                        self.later.resize(room, refcheck=False)
                        self.shares.resize(room, refcheck=False)
                        later, shares = codes_in(self.later), doubles(self.shares)
                for i in range(star.count):
                    later[size] = star.neighbours[i].node
                    shares[size] = star.neighbours[i].weight / pivots[step]
                    size += 1
                starts[step + 1], edge = size, first_edge[order[step]]
                for i in range(star.count - 1):
                    n_draws = min(star.neighbours[i].n_edges, n_copies)
                    for _ in range(n_draws):
                        edges[edge], following = star.sample(i), next_edge[edge]
                        edges[edge].weight /= n_draws
                        enlist(edges, edge, rank, first_edge, next_edge)
                        edge = following

    def solve(self, cnp.ndarray values):
        """Apply the factor's inverse, in place, to (nodes, width). One node of each connected
        group has no pivot, and gets 0."""
        cdef Py_ssize_t width = values.shape[1], lane = 0, step, at
        cdef const int32_t* order = codes_in(self.order)
        cdef const int32_t* later = codes_in(self.later)
        cdef const int64_t* starts = integers(self.starts)
        cdef const double* pivots = doubles(self.pivots)
        cdef const double* shares = doubles(self.shares)
        cdef double* x = doubles(values)
        cdef double* place
        cdef vec own
        with nogil:
            while lane < width:
                for step in range(self.n_nodes):
                    own = vload(x + order[step] * width + lane)
                    for at in range(starts[step], starts[step + 1]):
                        place = x + later[at] * width + lane
                        vstore(place, vfma(vsplat(shares[at]), own, vload(place)))
                for step in range(self.n_nodes - 1, -1, -1):
                    place = x + order[step] * width + lane
                    own = vload(place) * vsplat(1 / pivots[step] if pivots[step] > 0 else 0)
                    for at in range(starts[step], starts[step + 1]):
                        own = vfma(vsplat(shares[at]), vload(x + later[at] * width + lane), own)
                    vstore(place, own)
                lane += LANES


cdef inline bint add_edge(Edge edge, Edge* edges, int64_t n_edges, int64_t* slots) noexcept nogil:
    """Whether the edge is appended. If one of these slots knows its like, that gains its weight."""
    cdef int probe
    for probe in range(MAX_PROBES):
        if slots[probe] < 0:
            slots[probe] = n_edges
            break
        if edges[slots[probe]].one == edge.one and edges[slots[probe]].another == edge.another:
            edges[slots[probe]].weight += edge.weight
            return False
    edges[n_edges] = edge
    return True


cdef inline void enlist(
    Edge* edges, Py_ssize_t at, const int32_t* rank, int64_t* first_edge, int64_t* next_edge
) noexcept nogil:
    cdef Edge* edge = edges + at
    if rank[edge.another] < rank[edge.one]:
        edge.one, edge.another = edge.another, edge.one
    next_edge[at], first_edge[edge.one] = first_edge[edge.one], at
